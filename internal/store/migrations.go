package store

// migrations[n] turns a file of format n+1 into the next. A released one never changes.
// CONTRIBUTING.md says how to add one.
var migrations = [...]string{}
