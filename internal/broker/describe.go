package broker

import "context"

// Describe is Cluster, with the choice to have missing topics created.
func (c *Client) Describe(ctx context.Context, topics []string, autoCreate bool) (Cluster, error) {
	return c.describe(ctx, topics, autoCreate)
}
