package diagnose

var accessEntries []Entry
