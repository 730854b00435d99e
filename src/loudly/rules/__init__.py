"""The rules: small folds over the events of a run, each in the file or folder of its name.

`base` says what a rule is, `registry` and `user_rules` which there are, and `checker` runs them, with
`facts`, `preview`, `overlap` and `outcome`. What several rules share is in `analysis`, which imports no rule.
"""
