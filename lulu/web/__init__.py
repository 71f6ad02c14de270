"""`lulu web`. The server draws every page, and the browser only asks for it again whenever something changes.

So all state is the server's: a reload, or a second tab, shows the same running turn and the same open question.
"""
