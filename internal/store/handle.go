package store

import (
	"database/sql"
	"errors"
	"reflect"
)

// Handle returns SQLite's own pointer to a connection, for the calls that the driver does not offer.
// It is valid until the connection is closed.
func Handle(conn *sql.Conn) (handle uintptr, err error) {
	err = conn.Raw(func(raw any) error {
		field := reflect.ValueOf(raw).Elem().FieldByName("db")
		if field.Kind() != reflect.Uintptr {
			return errors.New("the SQLite driver hides its handle")
		}
		handle = uintptr(field.Uint())
		return nil
	})
	return handle, err
}
