"""HTML and plots, drawn from plain arrays."""
