"""The built-in solvers. They are plugins like any other, and import only `streamridge.plugin`."""
