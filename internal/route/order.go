package route

// OrderColumns returns the columns that decide a record's topic and key.
func (m *Mapping) OrderColumns() []string {
	if m.options.Columns.Key == "" {
		return nil
	}
	return append([]string{m.options.Columns.Key}, m.topic.inputs...)
}
