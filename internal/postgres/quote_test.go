package postgres

import "testing"

func TestTextCanBeStoredAgain(t *testing.T) {
	const want = `table "b\u00fccher" in C:\data\x00`
	if once := Text("table \"bücher\" in C:\\data\x00"); once != want || Text(once) != want {
		t.Errorf("got %s, and then %s; want %s", once, Text(once), want)
	}
}
