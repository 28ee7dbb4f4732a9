// Package e2e tests the built agent, installed by the shipped manifest, on real clusters.
// Its tests need root, and the build tag "root".
package e2e
