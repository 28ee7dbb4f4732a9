//go:build !scenes

package main

func recordScene[View any](View) {}
