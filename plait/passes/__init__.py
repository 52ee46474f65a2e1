"""Graph to Graph to Groups: simplify, substitute, fuse, schedule and stage."""
