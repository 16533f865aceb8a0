"""The guards' rules for any language that tree-sitter parses: one engine, which reads the language's `Dialect`."""
