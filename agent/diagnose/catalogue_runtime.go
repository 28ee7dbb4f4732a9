package diagnose

var runtimeEntries []Entry
