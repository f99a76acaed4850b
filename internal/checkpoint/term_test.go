package checkpoint

import "testing"

func TestWhatALeaderMakesOfTheMarks(t *testing.T) {
	stored := Term{Writer: Writer{Term: 7, Since: 100}, Topic: "position", Offset: 20, Parkings: 3}
	own := func(parkings int64) *Mark { return &Mark{Writer: stored.Writer, Offset: 25, Parkings: parkings} }
	other := func(since, offset int64) *Mark { return &Mark{Writer: Writer{Term: 8, Since: since}, Offset: offset} }
	for name, c := range map[string]struct {
		marks             Marks
		trusted, rivalled bool
	}{
		"an empty topic":                   {},
		"the term's own":                   {marks: Marks{Last: own(3), Own: own(3)}, trusted: true},
		"parkings that were lost":          {marks: Marks{Last: own(4), Own: own(4)}},
		"a copy of the database":           {marks: Marks{Last: other(100, 30)}},
		"a relay that was torn down":       {marks: Marks{Last: other(50, 19)}},
		"an older relay that still writes": {marks: Marks{Last: other(50, 30), Own: own(3)}, trusted: true, rivalled: true},
		"a newer relay":                    {marks: Marks{Last: other(150, 30), Own: own(3)}, trusted: true},
	} {
		if trusted, rivalled := stored.Trusted(c.marks) != nil, stored.Rivalled("position", c.marks); trusted != c.trusted || rivalled != c.rivalled {
			t.Errorf("%s: trusted is %t, and rivalled %t", name, trusted, rivalled)
		}
	}
}
