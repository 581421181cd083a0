"""What a fit minimises: how it is posed from the data, and the passes over the rows that evaluate it."""
