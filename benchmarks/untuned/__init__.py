"""Twenty programs, in four kinds, on which the optimizer has not been tuned.

Their figures predict other people's code only while that holds. So do not change or drop a program
because of its ratio, and write a new set if the optimizer is ever changed to suit this one.
"""

KINDS = {
    "small_arrays": "Small vectors in a loop",
    "small_matrices": "Small matrices and linear algebra",
    "whole_arrays": "Whole-array code on large arrays",
    "like_python": "Lists, objects and growing arrays",
}
