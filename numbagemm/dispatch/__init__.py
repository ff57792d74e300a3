"""From a call's arrays to its launches: views, streams, copies, workspaces and the replay of a repeated call."""
