package diagnose

var unmountEntries = []Entry{}
