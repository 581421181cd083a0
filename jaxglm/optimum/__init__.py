"""From an objective to its checked optimum: starts, the driver, remedies for hard data, and derivatives."""
