"""What a plugin may touch.

A `tag` names a set of acts. `grants` stores the user's answers about tags, and gives a plugin's `policy`. `risks` and
`descriptions` help a person to weigh a tag, and `access` puts all that together for every front end.
"""
