"""Work on a whole heap, and the calls that Python makes."""
