"""Arrays that a service holds, and the handles and references that name them."""
