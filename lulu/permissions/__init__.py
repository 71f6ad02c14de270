"""What a plugin may touch. `tags`, `policy` and `wording` are pure; `grants` and `secrets` are stores."""
