-- What a sandbox's companion said that it can do. Null if it said nothing, as the first release's companions do.
ALTER TABLE sandboxes ADD abilities text[];
