package console_test

import (
	"slices"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/web"
)

// newSiteWithRoot has the administrator root, the user ada, who may read ^mine, and the vhost shop.
func newSiteWithRoot(t *testing.T) *site {
	t.Helper()
	s := newSite(t, web.Options{})
	brokertest.Must(t, s.AddUser(t.Context(), "root", "root's", broker.Role{Admin: true}))
	brokertest.Must(t, s.AddUser(t.Context(), "ada", "ada's", broker.Role{}))
	brokertest.Must(t, s.Grant(t.Context(), "ada", broker.Rights{Read: "^mine"}))
	brokertest.Must(t, s.DeclareVhost(t.Context(), "shop"))
	return s
}

func (s *site) tokenNames(t *testing.T) (names []string) {
	t.Helper()
	tokens, err := s.Tokens(t.Context())
	brokertest.Must(t, err)
	for _, token := range tokens {
		names = append(names, token.Name)
	}
	return names
}

// asRoot is broker for a site that has users.
func (p tab) asRoot(script string) string {
	p.Helper()
	return p.eval(`const c = await (await import("/coney.js")).connect({ user: "root", password: "root's" }); try {` + script + `} finally { c.close() }`)
}

// clickInRow clicks a button in the first row of a table that has the given text.
func (p tab) clickInRow(row, button string) {
	p.Helper()
	p.clickOn(`!document.querySelector("dialog") && [...[...document.querySelectorAll("tbody tr")].find((e) => e.textContent.includes(` + quote(row) +
		`))?.querySelectorAll("button") ?? []].find((e) => e.textContent === ` + quote(button) + ")")
}

func (p tab) tick(name string) {
	p.Helper()
	p.clickOn(topmost + ".querySelector(" + quote("[name="+name+"]:enabled") + ")")
}

func TestALoginEndsWithItsCredential(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	p := newTab(t, s.url)
	survivesReloadAndEndsWith := func(end func() error) {
		t.Helper()
		p.sees("Log out")
		p.do(chromedp.Reload())
		p.sees("Log out")
		brokertest.Must(t, end())
		p.sees("Your login has ended.")
		p.do(chromedp.Reload())
		p.sees("Password or token")
		if left := s.tokenNames(t); len(left) > 0 {
			t.Fatalf("these tokens are left: %v", left)
		}
	}
	p.logIn("root", "root's")
	survivesReloadAndEndsWith(func() error { return s.SetPassword(t.Context(), "root", "another") })
	p.logIn("ada", "ada's")
	survivesReloadAndEndsWith(func() error { return s.DeleteToken(t.Context(), "ada", s.tokenNames(t)[0]) })
	for _, user := range []string{"root", "ada"} {
		token, err := s.CreateToken(t.Context(), user, broker.TokenOptions{Name: "typed"})
		brokertest.Must(t, err)
		p.fill("password", token.Token+"\r")
		p.click("Log out")
		p.sees("Password or token")
		p.fill("password", token.Token+"\r") // logging out has not revoked a token that the user made
		survivesReloadAndEndsWith(func() error { return s.DeleteToken(t.Context(), user, "typed") })
	}

	p.logIn("ada", "ada's")
	p.click("Password")
	p.fill("current", "ada's")
	p.fill("password", "new")
	p.fill("again", "new\r")
	p.sees("Changed your password.", "Password or token")
	p.logIn("ada", "new")
	p.sees("Log out")
}

func TestALoginWithoutATokenEndsWithItsPassword(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	p := newTab(t, s.url)
	p.sees("Password or token")
	p.asRoot(`await Promise.all(Array.from({ length: 10000 }, () => c.call("token", { user: "ada" })))`)
	p.logIn("ada", "ada's")
	p.sees("will not survive a reload, since no token could be made: a user has at most 10000 tokens")
	p.equal(p.eval(`return JSON.stringify(sessionStorage).includes("ada's")`), "false")
	brokertest.Must(t, s.SetPassword(t.Context(), "ada", "another"))
	p.sees("Your login has ended.")
}

func TestTheNextUserOfATabInheritsNothing(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	brokertest.Must(t, s.AddUser(t.Context(), "next", "next's", broker.Role{Admin: true}))
	p := newTab(t, s.url+"/#/sql?vhost=shop")
	for _, leave := range []func(){
		func() { p.click("Log out") },
		func() { brokertest.Must(t, s.DeleteToken(t.Context(), "root", s.tokenNames(t)[0])) },
	} {
		p.logIn("root", "root's")
		p.fill("sql", "SELECT 'private'")
		leave()
		p.logIn("next", "next's")
		p.sees("In the vhost /")
		p.visit("/sql?vhost=shop")
		p.until(`document.querySelector("[name=sql]")?.value.includes("FROM streams")`)
		p.click("Log out")
		p.sees("Password or token")
		p.visit("/sql?vhost=shop")
	}
}

func TestGrantShowsTheRightsThatAUserHas(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	p := newTab(t, s.url+"/#/users")
	rights := func(verb string) string {
		return p.asRoot(`return (await c.call("` + verb + `")).items.map((item) => Object.values(item).join(" ")).join("|")`)
	}
	p.logIn("root", "root's")
	p.clickInRow("ada", "Grant")
	p.fill("write", "^out\r")
	p.sees("Saved the rights of “ada” in “/”")
	p.clickInRow("ada", "Grant")
	p.fill("vhost", "shop")
	p.sees("It has no rights there yet")
	p.fill("read", "^cart\r")
	p.sees("in “shop”.")
	p.equal(rights("permissions"), "ada /  ^out ^mine|ada shop   ^cart")

	p.click("Permissions")
	p.clickInRow("shop", "Edit")
	p.sees("may do in “shop”")
	p.lists("dialog select")
	p.fill("read", "^till\r")
	p.sees("^till")
	p.clickInRow("^mine", "Revoke")
	p.click("Revoke")
	p.losesSightOf("^mine")
	p.equal(rights("permissions"), "ada shop   ^till")

	p.click("Topic permissions")
	p.click("New topic permission")
	p.fill("user", "ada")
	p.fill("exchange", "amq.topix\r")
	p.sees(`No exchange named "amq.topix"`)
	p.click("Cancel")
	for _, outcome := range []string{"Limited the keys", "already: edit it"} {
		p.click("New topic permission")
		p.fill("user", "ada ")
		p.fill("write", outcome[:3]+"\r")
		p.sees(outcome)
	}
	p.click("Cancel")
	p.clickInRow("ada", "Edit")
	p.fill("read", "^in\r")
	p.sees("^in")
	p.equal(rights("topic-permissions"), "ada / amq.topic Lim ^in")
	p.clickInRow("ada", "Delete")
	p.click("Delete")
	p.sees("No topic permissions")
	p.until(`document.activeElement.closest("main")`)
}

func TestTheOnlyAdministratorIsWarned(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	p := newTab(t, s.url+"/#/users")
	expectAdmins := func(want ...string) {
		t.Helper()
		users, err := s.Users(t.Context())
		brokertest.Must(t, err)
		users = slices.DeleteFunc(users, func(u broker.UserInfo) bool { return !u.Admin })
		if !slices.EqualFunc(users, want, func(u broker.UserInfo, name string) bool { return u.Name == name }) {
			t.Fatalf("the administrators are %v, want %v", users, want)
		}
	}
	p.logIn("root", "root's")
	p.clickInRow("root", "Delete")
	p.sees("This is you")
	p.click("Delete")
	p.sees("“root” is the only administrator")
	p.click("Cancel")

	p.clickInRow("ada", "Edit")
	p.tick("admin")
	p.tick("policymaker")
	p.click("Save")
	p.sees("Changed the role of “ada”.", "policymaker")
	p.clickInRow("root", "Edit")
	p.tick("admin")
	p.sees("This is you")
	brokertest.Must(t, s.DeleteUser(t.Context(), "ada")) // while the dialog is open
	p.click("Save")
	p.sees("“root” is the only administrator")
	expectAdmins("root")
	p.tick("certain")
	p.click("Save")
	p.sees("Changed the role of “root”.")
	p.losesSightOf("Vhosts")
	expectAdmins()
}

func TestAMonitoringUserSeesEveryVhostButNoMessage(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	brokertest.Must(t, s.AddUser(t.Context(), "watcher", "watcher's", broker.Role{Tags: []string{"monitoring"}}))
	brokertest.Must(t, s.DeclareQueue(t.Context(), "jobs", queue.Options{}))
	p := newTab(t, s.url)
	p.asRoot(`await c.call("vhost", { name: "shop" }); await c.queue("carts"); await c.publish("carts", "private")`)
	p.logIn("watcher", "watcher's")
	p.sees("All 2 vhosts together", "in 2 queues", "In the vhost /", "jobs")
	p.visit("/queues?vhost=shop")
	p.click("carts")
	p.sees("Ready\n1", `has no access to vhost "shop"`)
	p.losesSightOf("private")
}

func TestAnEditKeepsWhatSomeoneElseHasChangedMeanwhile(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	p := newTab(t, s.url+"/#/users")
	p.logIn("root", "root's")
	p.clickInRow("ada", "Grant")
	p.fill("write", "^out")
	brokertest.Must(t, s.Grant(t.Context(), "ada", broker.Rights{Read: "^less"}))
	p.click("Save")
	p.sees("Saved the rights")
	p.equal(p.asRoot(`const [p] = (await c.call("permissions")).items; return [p.write, p.read]`), "^out,^less")
	p.clickInRow("ada", "Grant")
	p.sees("These are its rights")
	brokertest.Must(t, s.Revoke(t.Context(), "ada"))
	p.click("Save")
	p.sees("have been revoked meanwhile")
	p.click("Cancel")

	brokertest.Must(t, s.SetRole(t.Context(), "ada", broker.Role{Admin: true}))
	p.lists("td .badge", "administrator", "administrator")
	p.clickInRow("ada", "Edit")
	p.tick("monitoring")
	brokertest.Must(t, s.SetRole(t.Context(), "ada", broker.Role{}))
	p.click("Save")
	p.lists("td .badge", "monitoring", "administrator")
}
