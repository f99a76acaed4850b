package config

// Listen returns http.listen and checks no other key, since the variables alone may be only part of a config.
func Listen(path string) (string, error) {
	cfg, err := read(path)
	if err != nil {
		return "", &Error{err}
	}
	var v checker
	cfg.HTTP.validate(&v)
	if v.err != nil {
		return "", &Error{v.err}
	}
	return cfg.HTTP.Listen, nil
}
