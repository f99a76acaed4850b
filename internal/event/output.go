package event

import "context"

// Output takes the rows of a source, in order. One goroutine publishes, and any may call Confirmed.
type Output interface {
	// Bind prepares for rows with these columns. It fails if they hide a row's key or topic.
	Bind(columns []Column) (Publish, error)
	// AwaitRoom waits until Publish would not block.
	AwaitRoom(ctx context.Context) error
	// Push sends what has gathered. A source calls it before it waits for more rows.
	Push()
	// Flush waits until every row so far is confirmed.
	Flush(ctx context.Context) error
	// Taken counts the rows so far, and Confirmed the leading ones that Kafka has confirmed or that are parked.
	Taken() uint64
	Confirmed() uint64
}

// Publish takes a row, which is either values or large. It blocks while the output is full, and ctx ends only that wait.
// An error means that it took nothing.
type Publish func(ctx context.Context, values Row, large *LargeRow, origin Origin) error
