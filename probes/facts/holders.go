package facts

// Holders is who keeps the stuck volumes busy.
type Holders struct{}
