-- Nothing here is unique: only the inbox keeps a repeated event from opening a second review.
CREATE TABLE medication_reviews (patient text NOT NULL, ward text NOT NULL);
