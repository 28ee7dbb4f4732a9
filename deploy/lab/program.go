package lab

import (
	"context"
	"fmt"
)

// AddProgramImage gives the workers added from now on an image that runs binary, with its own copy of the libraries that a journal's reader needs.
func (c *Cluster) AddProgramImage(ctx context.Context, name, binary string) error {
	files, err := librariesOf(ctx, binary)
	if err != nil {
		return err
	}
	const entrypoint = "/program"
	files[entrypoint] = binary
	return c.addImage(name, fmt.Sprintf(`"Entrypoint": [%q]`, entrypoint), files)
}
