"""Graph embedding (Yan, Xu et al., 2007): one eigenproblem, and the methods that fall out of it.

`graphs` says what to preserve and what to avoid, `forms` solves for it in four ways, and `models`
pairs the two under the methods' usual names.
"""
