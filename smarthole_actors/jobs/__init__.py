"""Work that is owed after a turn or an ending, kept in the journal until it is done."""
