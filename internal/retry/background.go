package retry

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// WithBackground runs main, and the background tasks for as long as it lasts. A failure of any of them ends all.
func WithBackground(ctx context.Context, main func(context.Context) error, tasks ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	background, endBackground := context.WithCancel(ctx)
	defer endBackground()
	for _, task := range tasks {
		group.Go(func() error { return task(background) })
	}
	group.Go(func() error {
		err := main(ctx)
		switch {
		case err == nil:
			endBackground()
		case ctx.Err() != nil:
			// What main ran into, such as a closed socket, is only the effect.
			return context.Cause(ctx)
		}
		return err
	})
	return group.Wait()
}

// Until derives a context that also ends when other does, with that one's cause.
func Until(ctx, other context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	release := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		release()
		cancel(nil)
	}
}
