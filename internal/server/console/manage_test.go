package console_test

import "slices"

// clicksInRow clicks a row's button by its label, such as "Edit nightly".
func (p tab) clicksInRow(label string) {
	p.Helper()
	p.clickOn("[...document.querySelectorAll('td [aria-label]')].find((e) => e.ariaLabel === " + quote(label) + ")")
}

// submitsWith gives the open dialog's fields, folded or not, these names and values, and submits it.
func (p tab) submitsWith(namesAndValues ...string) {
	p.Helper()
	p.until("document.querySelector('dialog[open]')")
	for pair := range slices.Chunk(namesAndValues, 2) {
		p.eval(`const e = document.querySelector("dialog[open] form").querySelector(` + quote("[name="+pair[0]+"]") + `), value = ` + quote(pair[1]) + `;
			if (e.type === "checkbox") e.checked = value === "true"; else e.value = value;
			e.dispatchEvent(new Event("input", { bubbles: true }))`)
	}
	p.clickOn("document.querySelector('dialog[open] footer button:last-of-type')")
}

// savesWith is submitsWith, and waits until the dialog has closed.
func (p tab) savesWith(namesAndValues ...string) {
	p.Helper()
	p.submitsWith(namesAndValues...)
	p.until("!document.querySelector('dialog')")
}

// membersOf returns these members of each item of a verb's reply, as JSON.
func (p tab) membersOf(verb, members string) string {
	p.Helper()
	return p.broker(`return JSON.stringify((await c.call(` + quote(verb) + `)).items, ` + quote(members) + `.split(" "))`)
}
