"""From moments to checked coefficients: scale the equations, call a solver, then check and refine its answer."""
