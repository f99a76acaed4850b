package relay

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// beside runs main and its attendants. They end when it does, and a failure of any ends all.
func beside(ctx context.Context, main func(context.Context) error, attendants ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	attending, dismiss := context.WithCancel(ctx)
	defer dismiss()
	for _, attendant := range attendants {
		group.Go(func() error { return attendant(attending) })
	}
	group.Go(func() error {
		err := main(ctx)
		switch {
		case err == nil:
			dismiss()
		case ctx.Err() != nil:
			// What main ran into, such as a closed socket, is only the effect.
			return context.Cause(ctx)
		}
		return err
	})
	return group.Wait()
}
