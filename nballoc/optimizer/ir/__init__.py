"""The one place that reads and writes LLVM's text. llvmlite can print code, but cannot edit it.

    syntax.py       types and operands
    function.py     functions, their blocks, and their instructions
    module.py       a module: its functions, variables and lines of source
    builder.py      new instructions
    slots.py        the routines that keep heap blocks, written by hand
    native.py       LLVM's own modules, and its passes

The model shows the code as it was read. An edit appears only when the module is printed, so what
an analysis has found stays true while a rewrite works. A value is known by its name, such as `%x`.
"""
