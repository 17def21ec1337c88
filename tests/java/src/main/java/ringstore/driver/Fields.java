package ringstore.driver;

import java.lang.reflect.Field;
import java.lang.reflect.Method;

/** Reaches the few parts of RocketMQ's store that have no public accessor. */
final class Fields {
    private Fields() { }

    static Field of(Class<?> owner, String name) throws NoSuchFieldException {
        Field field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    /** Makes one pass of the periodic service that a private field holds. */
    static void runService(Class<?> owner, Object instance, String name) throws ReflectiveOperationException {
        Object service = of(owner, name).get(instance);
        Method run = service.getClass().getMethod("run");
        run.setAccessible(true);
        run.invoke(service);
    }
}
