// Package seeded gives the property-based tests that import it a fixed seed. -rapid.seed on the command line explores further.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // It defines the flag.
)

func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}
