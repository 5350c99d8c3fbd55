"""`streamridge solvers`"""

import argparse
import inspect
import json

from streamridge.plugin import broken_plugins, installed_solvers


def run(options: argparse.Namespace) -> None:
    solvers = {name: (inspect.getdoc(solver) or "").partition("\n")[0] for name, solver in installed_solvers().items()}
    broken = dict(broken_plugins())
    if options.json:
        print(json.dumps({"solvers": solvers, "broken": broken}))
        return
    lines = solvers | {name: f"BROKEN: {' '.join(message.splitlines())}" for name, message in broken.items()}
    width = max(map(len, lines), default=0)
    for name, description in lines.items():
        print(f"{name:{width}}  {description}")
