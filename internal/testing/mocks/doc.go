// Package mocks holds the generated mocks that drive the unit tests of package c10d.
package mocks

//go:generate go tool mockgen -write_package_comment=false -package mocks -destination backend.go github.com/goc10d/goc10d/c10d Backend
//go:generate go tool mockgen -write_package_comment=false -package mocks -destination store.go github.com/goc10d/goc10d/c10d/store Store
