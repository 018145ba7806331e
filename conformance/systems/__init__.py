"""Random systems of equations with cycles, and two separate ways to run them."""
