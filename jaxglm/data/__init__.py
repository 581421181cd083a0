"""Arguments and tables, read into designs and checked."""
