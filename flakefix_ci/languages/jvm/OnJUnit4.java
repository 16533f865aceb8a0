package flakefix;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.experimental.categories.Categories;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.Request;
import org.junit.runner.RunWith;
import org.junit.runner.manipulation.Filter;
import org.junit.runner.notification.Failure;
import org.junit.runner.notification.RunListener;

/** A test is a leaf of a class's description. Its key is its id. */
final class OnJUnit4 implements Probe.Framework {
    private static String id(Description test) {
        return test.getClassName() + "::" + String.valueOf(test.getMethodName()).replaceAll("\\p{Cntrl}", " ");
    }

    private static boolean holdsTests(Class<?> candidate) {
        if (Modifier.isAbstract(candidate.getModifiers()) || !Modifier.isPublic(candidate.getModifiers())) return false;
        for (Method each : candidate.getMethods()) {
            if (each.isAnnotationPresent(org.junit.Test.class)) return true;
        }
        return candidate.isAnnotationPresent(RunWith.class) || junit.framework.TestCase.class.isAssignableFrom(candidate);
    }

    private static Set<Class<?>> categories(List<String> names) {
        Set<Class<?>> found = new HashSet<>();
        for (String name : names) {
            try {
                found.add(Class.forName(name));
            } catch (ClassNotFoundException aTagOfThePlatform) {
                continue;
            }
        }
        return found;
    }

    @Override
    public void list(List<Class<?>> classes) {
        Set<Class<?>> included = categories(Probe.included), excluded = categories(Probe.excluded);
        Filter filter = included.isEmpty() && excluded.isEmpty()
            ? Filter.ALL : Categories.CategoryFilter.categoryFilter(true, included, true, excluded);
        for (Class<?> each : classes) {
            Probe.loading(each.getName());
            if (holdsTests(each)) list(Request.aClass(each).getRunner().getDescription(), filter);
        }
        Probe.loading("");
    }

    private void list(Description node, Filter filter) {
        if (node.isTest() && node.getMethodName() != null && filter.shouldRun(node)) {
            Probe.write("case", "id", id(node), "key", id(node), "title", node.getMethodName(), "group", node.getClassName());
        }
        for (Description each : node.getChildren()) list(each, filter);
    }

    @Override
    public void run(Map<String, String> tests) throws ClassNotFoundException {
        List<String> order = new ArrayList<>(tests.keySet());
        String owner = Probe.owner(order.get(0));
        Filter chosen = new Filter() {
            @Override
            public boolean shouldRun(Description node) {
                return tests.containsKey(id(node)) || node.getChildren().stream().anyMatch(this::shouldRun);
            }

            @Override
            public String describe() {
                return "the tests of this trial";
            }
        };
        Request request = Request.aClass(Class.forName(owner, false, Probe.class.getClassLoader()));
        Listener listener = new Listener(order);
        JUnitCore core = new JUnitCore();
        core.addListener(listener);
        core.run(request.filterWith(chosen).sortWith(Comparator.comparingInt(node -> order.indexOf(id(node)))));
        Throwable error = listener.failures.get("");
        Probe.endOfClass(owner, listener.waiting, error == null ? "skipped" : "failed", error);
    }

    private static final class Listener extends RunListener {
        final List<String> waiting;
        /** By test; under the empty string, the class's own. */
        final Map<String, Throwable> failures = new LinkedHashMap<>();
        private final Set<String> assumed = new HashSet<>();

        Listener(List<String> order) {
            waiting = new ArrayList<>(order);
        }

        @Override
        public void testStarted(Description test) {
            if (waiting.contains(id(test))) Probe.start(id(test));
        }

        @Override
        public void testFailure(Failure failure) {
            String id = id(failure.getDescription());
            failures.putIfAbsent(waiting.contains(id) ? id : "", failure.getException());
        }

        @Override
        public void testAssumptionFailure(Failure failure) {
            assumed.add(id(failure.getDescription()));
        }

        @Override
        public void testFinished(Description test) {
            String id = id(test);
            String status = failures.containsKey(id) ? "failed" : assumed.contains(id) ? "skipped" : "passed";
            if (waiting.remove(id)) Probe.end(id, status, failures.get(id));
        }
    }
}
