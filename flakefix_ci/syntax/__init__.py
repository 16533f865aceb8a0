"""Syntax trees, through tree-sitter."""
