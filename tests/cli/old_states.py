"""The files behind the states that release 0.1.0 saved, which are in tests/frozen. Run it with that release."""

import json
from pathlib import Path

HEADER = "at,x,w,y\n"
OPTIONS = "--target y --weights w --missing -200 --time at --half-life 1min"


def record(row):
    return {"at": row, "x": row * 7 % 11 + 0.5, "w": 1 + row % 2, "y": row * 5 % 13}


def as_csv(rows):
    return HEADER + "".join("{at},{x:.2f},{w},{y}\n".format(**record(row)) for row in rows)


def as_json_lines(rows):
    return "".join(json.dumps(record(row)).replace(".5", ".50") + "\n" for row in rows)


if __name__ == "__main__":
    from streamridge.cli import main

    Path("log.csv").write_text(as_csv(range(30)))
    main(f"fit log.csv {OPTIONS} --resume --out cli-files-v1.ridge".split())
    Path("log.csv").write_text(as_csv(range(40)))
    Path("events.jsonl").write_text(as_json_lines(range(100, 120)))
    main(f"fit log.csv events.jsonl {OPTIONS} --resume --out cli-files-v1.ridge".split())

    Path("log.csv").write_text(as_csv(range(19))[:-2])  # its last y is 12, cut to 1
    main(["fit", "log.csv", "--target", "y", "--features", "x", "--out", "cli-half-written-v1.ridge"])
