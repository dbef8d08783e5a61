"""LLVM code in a few lines, for the tests of the model, the analyses and the rewrites."""

import re

from nballoc.optimizer.analysis.escape import analyse
from nballoc.optimizer.ir import native

_RUNTIME = """
declare i8* @NRT_MemInfo_alloc_aligned(i64, i32)
declare void @NRT_incref(i8*)
declare void @NRT_decref(i8*)
declare void @unknown(i8*)
"""
_PARAMETERS = "i8** %retptr, i8** %excinfo, i8* %arg.a.0, i8* %arg.b.0, i64 %n, i1 %c, i1 %d"
_SHORTHANDS = {
    r"%(\w+) = new (\S+)": (  # the array's address is `%x.data`
        r"%\1 = call i8* @NRT_MemInfo_alloc_aligned(i64 \2, i32 32)\n"
        r"%\1.field = getelementptr i8, i8* %\1, i64 24\n"
        r"%\1.at = bitcast i8* %\1.field to i8**\n"
        r"%\1.data = load i8*, i8** %\1.at"
    ),
    r"\b(incref|decref) (\S+)": r"call void @NRT_\1(i8* \2)",
    r"\bwrite (\S+)": r"store volatile i8 1, i8* \1",
}


def module_of(body, rest=""):
    """With the function `f`, which follows Numba's convention. LLVM checks and prints it."""
    body = body.replace("; ", "\n")
    for short, full in _SHORTHANDS.items():
        body = re.sub(short, full, body)
    text = f"{_RUNTIME}{rest}\ndefine i32 @f({_PARAMETERS}) {{\nentry:\n{body}\n}}"
    return native.model_of(native.parse(text))


def analysis_of(body, rest=""):
    return analyse(module_of(body, rest), ["f"])["f"]


def reread(module):
    """The function `f` with its edits, which LLVM must accept."""
    return native.model_of(native.parse(module.text())).functions["f"]
