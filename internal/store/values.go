package store

import (
	"bytes"
	"database/sql"
	"fmt"
	"math"
	"reflect"
	"strings"

	"github.com/coney/coney/internal/store/direct"
)

// appendArgs converts the arguments of a statement. It keeps no interface value, so that a caller's arguments stay on
// its stack and a row costs no allocation.
func appendArgs(values []direct.Value, args []any) []direct.Value {
	for _, arg := range args {
		var value direct.Value
		switch typed := arg.(type) {
		case nil:
		case int64:
			value = direct.Integer(typed)
		case []byte:
			value = direct.Blob(typed)
		case string:
			value = direct.Text(typed)
		case sql.NullInt64:
			if typed.Valid {
				value = direct.Integer(typed.Int64)
			}
		default:
			value = convertArg(reflect.ValueOf(arg))
		}
		values = append(values, value)
	}
	return values
}

// convertArg converts the less common types of argument. It copies texts and blobs, or all arguments would escape.
func convertArg(arg reflect.Value) direct.Value {
	switch kind := arg.Kind(); {
	case arg.CanInt():
		return direct.Integer(arg.Int())
	case arg.CanUint() && arg.Uint() <= math.MaxInt64:
		return direct.Integer(int64(arg.Uint()))
	case arg.CanFloat():
		return direct.Real(arg.Float())
	case kind == reflect.Bool && arg.Bool():
		return direct.Integer(1)
	case kind == reflect.Bool:
		return direct.Integer(0)
	case kind == reflect.String:
		return direct.Text(strings.Clone(arg.String()))
	case kind == reflect.Slice:
		return direct.Blob(bytes.Clone(arg.Bytes()))
	case kind == reflect.Pointer && arg.IsNil():
		return direct.Value{}
	case kind == reflect.Pointer:
		return convertArg(arg.Elem())
	default:
		panic("a statement cannot take this value of the kind " + kind.String())
	}
}

// scan runs a read that sees the batch's writes, and calls visit with each row until visit returns false.
func (tx *Tx) scan(statement *Statement, args []any, visit func(direct.Row) bool) {
	tx.beforeRead(statement)
	if tx.err != nil {
		return
	}
	tx.rows++
	var few [4]direct.Value
	prepared, err := tx.file.prepareDirect(statement)
	if err == nil {
		err = prepared.Query(appendArgs(few[:0], args), visit)
	}
	if err != nil {
		tx.Fail(fmt.Errorf("%s: %w", statement.name, err))
	}
}

// Each reads one row after another into dest, until visit returns false. It is for hot paths. dest may hold only
// pointers to int64, []byte and string, and [sql.Scanner] values for columns of text. visit must not use tx
// for anything but Charge.
func (tx *Tx) Each(statement *Statement, dest []any, visit func() bool, args ...any) {
	tx.scan(statement, args, func(row direct.Row) bool {
		for i := range dest {
			switch d := dest[i].(type) {
			case *int64:
				*d = row.Integer(i)
			case *[]byte:
				*d = row.Blob(i)
			case *string:
				*d = row.Text(i)
			case sql.Scanner:
				tx.Fail(d.Scan(row.Text(i)))
			default:
				panic(fmt.Sprintf("%s cannot be read into %T", statement.name, d))
			}
		}
		tx.rows++
		return tx.err == nil && visit()
	})
}
