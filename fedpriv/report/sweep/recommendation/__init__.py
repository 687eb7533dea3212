"""A sweep's recommendation: `decision` is the value, `deciding` the rule, and `text` its words."""
