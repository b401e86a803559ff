"""Evaluating trials, through failures, deaths and Ctrl-C."""
