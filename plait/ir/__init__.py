"""The vocabulary that the stages share: graphs, their meaning, targets, groups and programs."""
