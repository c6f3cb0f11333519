"""The `.plir` text form of a module. It knows no op by name but `parameter`, so it serves every level."""
