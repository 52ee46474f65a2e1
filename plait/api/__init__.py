"""What users call. It joins the stages: a call is traced, compiled or found in a cache, bound to memory, and run."""
