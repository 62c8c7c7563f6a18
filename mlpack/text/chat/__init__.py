"""`prepare chat`: from conversations to tokens and labels."""
