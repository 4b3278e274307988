"""The views of an audit of gradients."""
